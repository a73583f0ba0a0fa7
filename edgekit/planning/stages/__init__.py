"""Each stage is a function that gives a draft or a build back with more known of it, or raises a Rejection.

No stage calls another. `planning/pipeline.py` lists them in their order, and holds every second try.
"""
