import itertools

import pytest
import torch
from detectron2.utils.events import EventStorage
from helpers import example, tiny_model
from torch.testing import assert_close

from priorseg.priors import GLRDN


def neighbour_pairs(height, width):
    cells = enumerate(itertools.product(range(height), range(width)))
    return [
        (u, v)
        for (u, a), (v, b) in itertools.combinations(cells, 2)
        if abs(a[0] - b[0]) + abs(a[1] - b[1]) == 1
    ]


def laplacian(height, width):
    adjacency = torch.zeros(height * width, height * width)
    for u, v in neighbour_pairs(height, width):
        adjacency[u, v] = adjacency[v, u] = 1
    return adjacency.sum(1).diag() - adjacency


@pytest.mark.parametrize("kind", ["l2", "glr"])
@pytest.mark.parametrize("size", [(5, 7), (1, 4), (1, 1)])
def test_is_the_laplacians_quadratic_form(kind, size):
    y, t = torch.rand(3, *size, requires_grad=True), torch.rand(3, *size) > 0.5
    r = (y - t.float() if kind == "l2" else y).flatten(1)
    expected = 2.5 * torch.einsum("nu,uv,nv->n", r, laplacian(*size), r) / r.shape[1]
    loss = GLRDN(kind, weight=2.5)(y, t)
    assert_close(loss, expected)
    assert_close(torch.autograd.grad(loss.sum(), y), torch.autograd.grad(expected.sum(), y))


def test_l1_sums_each_pair_once():
    y, t = torch.rand(2, 4, 5), torch.rand(2, 4, 5) > 0.5
    r = (y - t.float()).flatten(1)
    expected = sum((r[:, u] - r[:, v]).abs() for u, v in neighbour_pairs(4, 5)) / 20
    assert_close(GLRDN("l1", weight=1)(y, t), expected)


@pytest.mark.parametrize(("iteration", "on"), [(0, False), (19, False), (20, True)])
def test_switches_on_by_the_trainers_iteration(iteration, on):
    model = tiny_model(["glrdn"], ["train.max_iter=360"])
    with EventStorage(start_iter=iteration):
        assert (model([example()])["loss_glrdn"] > 0) == on


@pytest.mark.parametrize("kind", ["l2", "l1", "glr"])
def test_padding_takes_no_part(kind):
    glrdn, (probabilities, targets) = GLRDN(kind), torch.rand(2, 2, 9, 11)
    sizes = torch.tensor([[4, 11], [9, 6]])
    alone = [
        glrdn(probabilities[None, n, :h, :w], targets[None, n, :h, :w])
        for n, (h, w) in enumerate(sizes)
    ]
    torch.testing.assert_close(glrdn(probabilities, targets, sizes), torch.cat(alone))


def test_condinst_gives_each_masks_own_size():
    model, seen = tiny_model(["glrdn"], ["model.glrdn.start_fraction=0"]).train(), []
    model.glrdn.register_forward_pre_hook(lambda _, given: seen.extend(given[2].tolist()))
    model([example(), example(size=(130, 96))])
    assert set(map(tuple, seen)) == {(19, 25), (32, 24)}
