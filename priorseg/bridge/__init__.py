"""For code that knows only Detectron2's yacs configs."""
