#!/usr/bin/env python
"""Train or evaluate a LazyConfig, with the flags of Detectron2's script of the same name."""

from priorseg.engine.launcher import main

if __name__ == "__main__":
    main()
