"""myFM."""

from myfm import MyFMRegressor
from sklearn.preprocessing import OneHotEncoder

from benchmarks.program import SCALE, Paths, stopwatch
from benchmarks.programs.frames import read_ratings, write_predictions


def gibbs(paths: Paths, rank: int, iterations: int) -> None:
    train, test = read_ratings(paths)
    encoder, ids = OneHotEncoder(handle_unknown="ignore"), ["user", "item"]
    features = encoder.fit_transform(train[ids])
    model, groups = MyFMRegressor(rank=rank, random_seed=0), list(map(len, encoder.categories_))
    with stopwatch():
        model.fit(features, train["rating"].to_numpy(float), n_iter=iterations, group_shapes=groups)
    write_predictions(paths, test["rating"], model.predict(encoder.transform(test[ids])).clip(*SCALE))
