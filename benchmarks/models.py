"""Model calls and training steps, beside the peers' and beside each other."""

import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import ours
import peers
import torch
from detectron2.utils.events import EventStorage
from measuring import command, in_fresh_process
from PIL import Image
from table import Cost, dearer, faster, within
from work import Work, make_batch

from priorseg.runtime import Runtime

PREDICT, TRAIN = Work((800, 1067), (480, 640)), Work((800, 1067), None)
LARGE = Work((1024, 2048), (1024, 2048))
SQUARE_PREDICT, SQUARE_TRAIN = Work((640, 640), (640, 640)), Work((640, 640), None)


def timed(step: Callable[[], Any], device: str, seconds: float, warm_up: int = 1) -> float:
    """The median of as many calls as fill `seconds`, and of two at least."""
    times: list[float] = []
    while len(times) < warm_up + 2 or sum(times[warm_up:]) < seconds:
        start = time.perf_counter()
        result = step()
        if device != "cpu":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
        assert result is None or len(result) >= 90, f"only {len(result)} detections"
        del result
    return statistics.median(times[warm_up:])


def _measure(contestant: Callable[..., Any], work: Work, device: str, seconds: float) -> Cost:
    torch.manual_seed(0)
    with EventStorage():
        step = contestant(make_batch(*work), device)
        median = timed(step, device, seconds, warm_up=1 if device == "cpu" else 4)
    return Cost(median, 0 if device == "cpu" else torch.cuda.max_memory_allocated() / 1e9)


@dataclass
class Models:
    """Each contestant has a process of its own, and is measured once."""

    device: str
    seconds: float
    folder: Path
    known: dict[str, Cost] = field(default_factory=dict)

    def cost(self, contestant: Callable[..., Any], work: Work) -> Cost:
        if (key := repr((contestant, work))) not in self.known:
            cost, memory = in_fresh_process(_measure, contestant, work, self.device, self.seconds)
            self.known[key] = Cost(cost.seconds, cost.gigabytes or memory)
        return self.known[key]

    def ours(self, name: str, work: Work, **options: Any) -> Cost:
        return self.cost(partial(ours.step, name, **options), work)

    def versus(
        self,
        title: str,
        name: str,
        work: Work,
        peer: Any,
        target: float,
        memory: float | None = None,
    ) -> str:
        """`peer` is None where it is not installed."""
        own = self.ours(name, work)
        if peer is None:
            return within(title, own)
        is_coarse = self.device == "cpu" and Runtime("cpu").precision != "float32"
        exact = self.ours(name, work, precision="float32") if is_coarse else None
        return faster(title, own, self.cost(peer, work), target, exact, memory)

    def condinst(self) -> Iterator[str]:
        peer = find_spec("adet") and peers.adelaidet
        targets = (3.5, 5, 2.3) if self.device == "cpu" else (4, 4, 3)
        rows = {"predict 800x1067": PREDICT, "predict 1024x2048": LARGE, "train": TRAIN}
        for (title, work), *target in zip(rows.items(), targets, (None, 0.5, 0.6), strict=True):
            yield self.versus(f"CondInst, {title}", "condinst_r50", work, peer, *target)

    def compiled(self) -> Iterator[str]:
        for title, work in (("predict", PREDICT), ("train", TRAIN)):
            own, eager = (self.ours("condinst_r50", work, **x) for x in ({"compiled": True}, {}))
            yield faster(f"CondInst compiled, {title}, beside eager", own, eager, None)

    def rcnn(self) -> Iterator[str]:
        # Detectron2 has no GCNet, so its plain Mask R-CNN stands in.
        zoo = {"mask_rcnn_r50": "mask", "gcnet_r50": "mask", "cascade_mask_rcnn_r50": "cascade"}
        for name, stock in zoo.items():
            for title, work in (("predict", PREDICT), ("train", TRAIN)):
                yield self.versus(
                    f"`{name}`, {title}", name, work, partial(peers.detectron2, stock), 2
                )

    def detectors(self) -> Iterator[str]:
        for title, work in (("predict", PREDICT), ("train", TRAIN)):
            yield self.versus(f"FCOS, {title}", "fcos_r50", work, peers.torchvision_fcos, 2)
        peer = find_spec("yolox") and peers.yolox
        for title, work in (("predict", SQUARE_PREDICT), ("train", SQUARE_TRAIN)):
            yield self.versus(f"YOLOX-S 640x640, {title}", "yolox_s", work, peer, 2)

    def exports(self) -> Iterator[str]:
        model = ours.write_random_model("condinst_r50", self.folder / "model.pth")
        (photos := self.folder / "photos").mkdir()
        for seed in range(4):
            Image.fromarray(ours.picture(480, 640, seed)).save(photos / f"{seed}.jpg")
        peer = self.cost(peers.adelaidet, PREDICT) if find_spec("adet") else None
        fastest = Runtime("cpu").precision
        rows = {
            "`priorseg.load` on an array": (None, 3.5),
            "ONNX": (["onnx"], None),
            "OpenVINO float32": (["openvino"], None),
            **(
                {"OpenVINO bfloat16": (["openvino", "--precision", fastest], 4)}
                if fastest != "float32"
                else {}
            ),
            "OpenVINO int8": (["openvino", "--int8"], 6),
        }
        for number, (title, (flags, target)) in enumerate(rows.items()):
            file = model if flags is None else self.folder / str(number)
            if flags is not None:
                cost = command("export", model, "--format", *flags, "--data", photos, "--out", file)
                yield within(f"`export` to {title}, check included", Cost(*cost))
            own, title = (
                self.cost(partial(ours.loaded, file), PREDICT),
                f"CondInst, predict, {title}",
            )
            yield within(title, own) if peer is None else faster(title, own, peer, target)

    def priors(self) -> Iterator[str]:
        for title, (cost, base), most in in_fresh_process(_priors, self.device, self.seconds)[0]:
            yield dearer(title, cost, base, most)


def _priors(device: str, seconds: float) -> list[tuple[str, tuple[Cost, Cost], float | None]]:
    """These differences are small, so each pair takes turns in one process."""

    def step(work: Work, *priors: str, changes: tuple[str, ...] = ()) -> Callable[[], Any]:
        return ours.step("condinst_r50", make_batch(*work), device, priors=priors, changes=changes)

    def in_turns(own: Callable[[], Any], base: Callable[[], Any]) -> tuple[Cost, Cost]:
        own(), base()
        rounds = [[timed(x, device, seconds / 4, warm_up=0) for x in (own, base)] for _ in range(2)]
        return tuple(Cost(min(x), 0) for x in zip(*rounds, strict=True))

    with EventStorage():
        plain, training = step(PREDICT), step(TRAIN)
        halved = step(PREDICT, "sodet", changes=("model.first_scale=0.5",))
        return [
            ("SGFEM, predict", in_turns(step(PREDICT, "sgfem"), plain), 1.19),
            ("SODet, predict", in_turns(step(PREDICT, "sodet"), plain), 2),
            ("SODet, predict, `first_scale=0.5`", in_turns(halved, plain), 2),
            ("SODet, step 2's training", in_turns(step(TRAIN, "sodet"), training), 1.25),
            (
                "GLRDN alone, beside a step",
                in_turns(_glrdn_alone(step(TRAIN, "glrdn")), training),
                0.01,
            ),
        ]


def _glrdn_alone(step: Any) -> Callable[[], None]:
    """Its forward and backward pass, on what a real step gives it."""
    glrdn, given = step.__self__.model.glrdn, []
    with glrdn.register_forward_pre_hook(
        lambda _, inputs: given.extend(x.detach() for x in inputs)
    ):
        step()
    masks, *rest = given
    return lambda: glrdn(masks.detach().requires_grad_(), *rest).sum().backward()
