"""LightGBM against the default on the V100's runs: the same features, target, folds and seeds."""

from lightgbm import LGBMRegressor

import cinnpy

lightgbm = LGBMRegressor(objective="huber", alpha=0.15, n_estimators=240, verbose=-1)
models = {
    "default": "xgboost",  # XGBoost, with four perceptrons beside it.
    "lightgbm": lightgbm,  # LightGBM in its place, with the same perceptrons.
    "xgboost alone": cinnpy.FeatureModel(perceptrons=0),
    "lightgbm alone": cinnpy.FeatureModel(estimator=lightgbm, perceptrons=0),
}

if __name__ == "__main__":
    result = cinnpy.evaluate("roller-v100", models, folds="roller")
    print(result)
    print(result.difference("lightgbm", "default").round(3))
    print(result.difference("lightgbm alone", "xgboost alone").round(3))
