"""The engine holds data in blocks, and moves rows between them. Nothing here imports Spark.

Read `dataflow` first, then `blocks` and `routing`. Every model trains through one of three shared steps:
`half_step` for alternating solvers, `sgd_pass` for stochastic gradient descent, and `join` for neighborhoods.
"""
