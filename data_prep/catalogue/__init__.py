"""A run's catalogue: one SQLite database of the files that it has met, their sites, bursts, people and answers.

A file is known by its picture. Every CSV file, folder of copies and page is a view of what is here.
"""
