"""From a folder of frames to decisions in files. A bundle carries this code, so it needs only numpy and Pillow."""
