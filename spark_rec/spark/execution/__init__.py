"""Running the engine's programs as Spark queries.

`runner` is the way in. It runs a program in one task (`single`), or as a chain of Spark stages (`rounds`, as
planned by `plan`). Either way the blocks are pickled into binary rows (`serialization`), which Spark keeps in
checkpointed DataFrames (`stores`).
"""
