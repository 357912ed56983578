#!/usr/bin/env python
"""Export a model, with the flags of Detectron2's script of the same name."""

from priorseg.workflows.tools import export_model

if __name__ == "__main__":
    export_model()
