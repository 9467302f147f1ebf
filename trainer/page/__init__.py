"""The page of `review` and `app`: its server, and the routes by which bursts are shown and answered."""
