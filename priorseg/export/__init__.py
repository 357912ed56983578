"""A model as one graph, from a picture to its detections, in other runtimes' formats."""
