"""The steps of the page that go from a folder of cards to the tables, on the same functions as the commands."""
