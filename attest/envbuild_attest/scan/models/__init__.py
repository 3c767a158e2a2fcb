"""Finds machine-learning models and pickles by their content, and rates the risk of loading them.

Loading a pickle can run any code, and many model formats are pickles inside. This package never loads one, and it
ignores a file's name. Every file is untrusted, so the memory and the work that it may cost are bounded.

Start at `detect.py`, which takes one file and returns a `Sighting` (`sighting.py`). It uses three groups of modules:

- Containers. The package `containers` presents what is inside a file as streams, which are examined in turn.
- Pickles. `opcodes.py` splits a pickle into instructions, and `interpreter.py` works out what those would import, with
  the help of `memo.py` and `joblib_arrays.py`. `pickles.py` then rates the imports against `denylist.py`, and
  `helpers.py` judges imports such as `getattr` by what they are applied to.
- Other formats. `formats.py` recognises safetensors, GGUF, ONNX, Keras and numpy's arrays.

`budget.py` counts the work that one file has cost.
"""
