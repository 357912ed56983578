"""What makes a GPU fast, checked without one."""

import pytest
import torch
from detectron2.utils.events import EventStorage
from helpers import build, example, family_config, short_config
from torch._dynamo.testing import CompileCounter
from torch.testing import assert_close

import priorseg
from priorseg.config import host
from priorseg.engine import train
from priorseg.modeling.compiling import compile_for_inference, compile_for_training

DENSE = ["fcos", "condinst", "condinst_fast", "yolox_s"]
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


def network(name):
    cfg = family_config(name)
    cfg.model = host(cfg)
    return build(cfg).train()


@pytest.mark.parametrize("name", DENSE)
def test_a_step_never_waits_for_the_device(name):
    """The meta device has no values, so reading one, or a shape that depends on one, raises."""
    with EventStorage(89_999):
        losses = network(name).to("meta")([example(), example(())])
    sum(losses.values()).backward()
    assert all(x.is_meta for x in losses.values())


@pytest.mark.parametrize("name", DENSE)
def test_network_and_losses_are_one_graph_for_a_bucket_of_sizes(name):
    torch._dynamo.reset()
    model, counter = network(name), CompileCounter()
    batches = [[example(size=(96, 128)), example(())], [example([(5, 5, 60, 40)], (90, 100))] * 2]
    with EventStorage(89_990) as storage:
        eager = [model(x) for x in batches]
        compile_for_training(model, 96, counter)
        for batch, expected in zip(batches, eager, strict=True):
            storage.step()
            assert_close(model(batch), expected, rtol=1e-4, atol=1e-6)
    assert counter.frame_count == 1
    if name == "condinst":
        with EventStorage(0):
            assert model(batches[0])["loss_glrdn"] == 0 < eager[0]["loss_glrdn"]


def test_compiled_inference(run, scenes):
    model, picture = priorseg.load(run, "cpu", "float32"), scenes / "val/0001.png"
    expected, counter = model(picture), CompileCounter()
    compile_for_inference(model.model, counter)
    assert_close(model(picture).scores, expected.scores)
    assert counter.frame_count == 2  # SODet's two steps


@pytest.mark.gpu
@needs_gpu
@pytest.mark.parametrize("compiled", [False, True])
def test_training_and_predicting_on_a_gpu(scenes, tmp_path, compiled):
    changes = ["train.device=cuda", "train.max_iter=100", "dataloader.train.num_workers=2"]
    cfg = short_config(
        scenes, tmp_path, ["sgfem", "glrdn"], [*changes, "model.glrdn.start_fraction=0"]
    )
    cfg.train.compile = compiled
    assert train(cfg)["segm"]["AP"] > 10
    on_cpu = priorseg.load(tmp_path, "cpu", "float32").evaluate(scenes)["segm"]["AP"]
    on_gpu = priorseg.load(tmp_path, "cuda", compile=compiled).evaluate(scenes)["segm"]["AP"]
    assert on_gpu == pytest.approx(on_cpu, abs=3)
