"""Finishes a set of cards: it learns from each answer, decides the bursts that it can, and checks those decisions.

It works on arrays with a row for each burst. `trainer.review` fills them from a run, and asks the questions.
"""
