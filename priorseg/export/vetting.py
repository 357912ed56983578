"""TorchScript is a program, and can write files. One is opened only if it is all arithmetic."""

import ast
import io
import re
import zipfile
from pathlib import Path

import torch

from priorseg.errors import UserError

_ARITHMETIC = re.compile(
    r"""(_convolution|__and__|__not__|__or__|__i(and|or)__|abs|add|addmm|all|amax|append|arange|argmax|baddbmm
    |batch_norm|bitwise_(and|or|not)|bmm|cat|ceil|chunk|clamp|clamp_(min|max)|clone|constant_pad_nd
    |contiguous|conv2d|copy|cumsum|cpu|cuda|detach|device|div|embedding|empty|eq|exp|expand|expand_as|fill|flatten
    |flip|floor|floor_divide|full|full_like|gather|ge|gelu|group_norm|gt|hardsigmoid|hardswish
    |hardtanh|index|index_put|index_select|is_floating_point|isfinite|layer_norm|le|len|lerp
    |lift_fresh|linear|log|log2|lt|matmul|max|max_pool2d|(adaptive_)?avg_pool2d|maximum|mean|meshgrid
    |min|minimum|mul|narrow|ne|neg|new_(ones|zeros|full|empty)|nonzero|nonzero_numpy|norm|numel|numpy_T|ones
    |ones_like|pad|permute|pow|reciprocal|relu|remainder|repeat|repeat_interleave|reshape|round|trunc|rsqrt|rsub|select|sigmoid
    |silu|size|slice|softmax|sort|split|split_with_sizes|sqrt|squeeze|stack|sub|sum|t|tensor|to|topk
    |transpose|type_as|unbind|unflatten|unsqueeze|upsample_(nearest|bilinear)2d|view|where|zeros
    |zeros_like|dropout|elu|erf|gamma|leaky_relu|linalg_vector_norm|masked_fill|mish|roll
    |scaled_dot_product_attention|softplus|tanh|var)_?""",
    re.VERBOSE,
)
_OTHERS = re.compile(
    r"torchvision\.(nms|roi_align)|prim\.(NumToTensor|device|dtype|layout|RaiseException)"
)


def vetted(file: Path) -> io.BytesIO:
    """A copy of the archive, so that torch reads the very entries that were checked."""
    copy = io.BytesIO()
    with zipfile.ZipFile(file) as archive, zipfile.ZipFile(copy, "w") as checked:
        for name in dict.fromkeys(archive.namelist()):
            content, inside = archive.read(name), name.partition("/")[2].lower()
            if inside.startswith("code/") and not inside.endswith(".debug_pkl"):
                fault = _forbidden(ast.parse(content))
            else:  # Pickles can name classes written in C++; the old format has its code elsewhere.
                names_classes = inside.endswith(".pkl") and b"torch.classes" in content
                fault = name if names_classes or inside == "model.json" else None
            if fault:
                raise UserError(f"{file} is not opened: it uses {fault}, which is not arithmetic.")
            checked.writestr(name, content)
    copy.seek(0)
    return copy


def _forbidden(node: ast.AST) -> str | None:
    if isinstance(node, ast.Name | ast.Attribute):
        root, _, rest = (name := ast.unparse(node)).partition(".")
        if root in ("torch", "ops"):
            return None if (_ARITHMETIC if root == "torch" else _OTHERS).fullmatch(rest) else name
        if root == "__torch__":  # The archive's own code, which is checked too.
            return name if rest in ("", "torch") or "classes" in rest.split(".") else None
    # An operation can also be reached as a method, directly or through getattr.
    word = node.attr if isinstance(node, ast.Attribute) else getattr(node, "value", None)
    is_unlisted = isinstance(word, str) and word.isidentifier() and not _ARITHMETIC.fullmatch(word)
    if is_unlisted and torch._C._jit_get_schemas_for_operator(f"aten::{word}"):
        return str(word)
    return next(filter(None, map(_forbidden, ast.iter_child_nodes(node))), None)
