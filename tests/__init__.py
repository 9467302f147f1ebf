import os

# Tiny models lose more to starting threads than they gain. Nothing has imported numpy yet.
os.environ.setdefault("OMP_NUM_THREADS", "1")
