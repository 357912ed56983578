import re
from pathlib import Path

from setuptools import find_packages, setup

HERE = Path(__file__).parent
VERSION = re.findall(r'__version__ = "(.+)"', (HERE / "priorseg/__init__.py").read_text())[0]
EXTRAS = {
    "cityscapes": ["cityscapesscripts"],
    "onnx": ["onnx", "onnxruntime"],
    "openvino": ["nncf>=3.5", "onnx", "openvino<2027"],
    "video": ["av>=14.1"],
}

setup(
    name="priorseg",
    version=VERSION,
    description="Detection and instance segmentation with priors, on Detectron2",
    long_description=(HERE / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    python_requires=">=3.10",
    packages=[
        *find_packages(include=["priorseg*"]),
        "priorseg.configs",
        "priorseg.configs.common",
        "priorseg.configs.common.models",
    ],
    package_dir={"priorseg.configs": "configs"},
    package_data={"priorseg": ["py.typed"], "priorseg.analysis": ["templates/*.html"]},
    # Detectron2 is needed too, but is not on PyPI.
    install_requires=[
        "torch>=2.6",
        "torchvision",
        "faster-coco-eval>=1.6",
        "fvcore",
        "hotcoco>=1.3",
        "huggingface_hub",
        "hydra-core>=1.1",
        "iopath>=0.1.9",
        "jinja2",
        "matplotlib>=3.6",
        "msgspec",
        "numpy",
        "omegaconf>=2.1",
        "opencv-python-headless>=5",
        "pillow>=9.4",
        "pycocotools",
        "pyyaml",
        "safetensors",
        "scipy",
        "tabulate",
        "tensorboard",
        "timm",
        "tqdm",
        "typer",
    ],
    extras_require={
        **EXTRAS,
        "dev": [
            *(name for names in EXTRAS.values() for name in names),
            "build",
            "hypothesis",
            "import-linter",
            "mypy~=2.5.0",
            "pytest",
            "pytest-xdist",
            "ruff~=0.17.8",
        ],
    },
    entry_points={"console_scripts": ["priorseg = priorseg.cli:main"]},
)
