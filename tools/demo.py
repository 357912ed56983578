#!/usr/bin/env python
"""Show a model's detections, with the flags of Detectron2's script of the same name."""

from priorseg.workflows.tools import demo

if __name__ == "__main__":
    demo()
