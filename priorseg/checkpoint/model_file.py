"""The model file: a Detectron2 checkpoint with a card that says how to build and feed the model."""

import io
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import torch
from torch import nn

from priorseg.checkpoint.storage import State, read_checkpoint
from priorseg.checkpoint.trusted import build
from priorseg.checkpoint.weights import load_exactly
from priorseg.errors import UserError, require_choice
from priorseg.files import StrPath, replaced_atomically
from priorseg.plain import to_plain

FORMAT_VERSION = 2
CARD_KEY = "priorseg"
_NO_LIMIT = 2**15


@dataclass(frozen=True)
class ModelCard:
    architecture: dict[str, Any]  # the config's `model`, as plain values
    classes: list[str]
    category_ids: list[int]
    preprocessing: dict[str, Any]  # the test mapper's "image_format" and "augmentations"
    scores: dict[str, Any] = field(default_factory=dict)  # on validation data, where known
    # These two came with version 2.
    threshold: float | None = None  # the score from which detections were best on validation data
    held_out: dict[str, Any] | None = None  # the "share" and "seed", and digests of its "images"

    @classmethod
    def of_checkpoint(cls, content: dict[str, Any], path: StrPath) -> "ModelCard":
        if not isinstance(content.get(CARD_KEY), dict):
            raise UserError(
                f"{path} holds weights, but not what model they are for. "
                "Make a model file of it with `priorseg convert`."
            )
        fields = dict(content[CARD_KEY])
        version = fields.pop("format_version", None)
        if version not in range(1, FORMAT_VERSION + 1):
            raise UserError(
                f"{path} has format version {version}, and this priorseg reads up to "
                f"{FORMAT_VERSION}. Upgrade priorseg."
            )
        try:
            card = cls(**fields)
            require_choice("Its image format", card.preprocessing["image_format"], ["RGB", "BGR"])
            # These go on into configs, where anything but a plain value could be instantiated.
            pairs = list(zip(card.classes, card.category_ids, strict=True))
            held_out = card.held_out and {
                key: kind(card.held_out[key])
                for key, kind in (("share", float), ("seed", int), ("images", _texts))
            }
            return replace(
                card,
                classes=[str(x) for x, _ in pairs],
                category_ids=[int(x) for _, x in pairs],
                threshold=card.threshold and float(card.threshold),
                held_out=held_out,
            )
        except (KeyError, TypeError, ValueError) as error:
            raise UserError(f"{path} is damaged: {error}") from error

    def sizes(self) -> tuple[int, int]:
        """The short side, and the most that the long one may be."""
        steps = self.preprocessing["augmentations"]
        if len(steps) == 1 and steps[0]["_target_"].endswith(".ResizeShortestEdge"):
            short, most = steps[0]["short_edge_length"], steps[0].get("max_size", _NO_LIMIT)
            if isinstance(short, int) and "interp" not in steps[0]:
                return short, min(most, _NO_LIMIT)
        raise UserError("This needs a model whose test mapper has one plain ResizeShortestEdge.")

    def described(self) -> dict[str, Any]:
        """What a file keeps under `CARD_KEY`."""
        return to_plain({"format_version": FORMAT_VERSION, **asdict(self)})


def _texts(values: list[object]) -> list[str]:
    return [str(x) for x in values]


def write_model(path: StrPath, state: State, card: ModelCard, **extras: Any) -> None:
    """`extras`, such as the trainer's state, are stored beside the weights."""
    weights = {name: value.detach().cpu().contiguous() for name, value in state.items()}
    # One numpy scalar or config object would make the file unreadable with weights_only=True.
    content = {"model": weights, CARD_KEY: card.described(), **to_plain(extras)}
    # Writing by itself, torch turns a full disk into an error that does not say so.
    torch.save(content, buffer := io.BytesIO())
    with replaced_atomically(path) as scratch:
        scratch.write_bytes(buffer.getbuffer())


def read_model(path: StrPath, trust: Sequence[type] = ()) -> tuple[nn.Module, ModelCard]:
    """The model of a model file or a run folder: on the CPU, in eval mode."""
    content = read_checkpoint(path)
    card = ModelCard.of_checkpoint(content, path)
    try:
        # Building draws weights that are then replaced; the caller's random numbers stay put.
        with torch.random.fork_rng(devices=[]):
            model = build(card.architecture, trust)
    except (TypeError, AttributeError, AssertionError) as error:
        raise UserError(f"The model that {path} describes cannot be built: {error}") from error
    load_exactly(model, content["model"], path)
    return model.eval(), card


def load_model(path: str | None) -> nn.Module:
    """`read_model` for configs, where it gives SODet its first network."""
    if path is None:
        raise UserError("Set model.first.path to step 1's run folder or model file.")
    return read_model(path)[0]
