"""What `lock --fix` knows of the policy. It joins admission's judgement to the builder, which may not import that.

`judge.py` answers the builder's questions about packages. `built_image.py` finds what only a built image shows.
"""
