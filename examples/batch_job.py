"""A nightly job: fit a model for each shop in one table, store them, and export them to ONNX."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import skops.io
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import mlfast.onnx

# Each shop's customers mind the price in their own way, and some prices were never recorded.
rng, rows = np.random.default_rng(0), 6000
shop, price = rng.integers(0, 20, rows), rng.uniform(1, 5, rows)
weather = rng.choice(["sun", "rain", "snow"], rows)
sold = 80 / price ** (0.5 + shop / 20) + 10 * (weather == "sun") + rng.normal(size=rows)
sales = pd.DataFrame(
    {
        "shop": [f"shop-{number:02}" for number in shop],
        "weather": pd.Categorical(weather),
        "price": np.where(rng.random(rows) < 0.02, np.nan, price),
    }
)
train, test = slice(5000), slice(5000, None)
folder = Path("models")
folder.mkdir(exist_ok=True)

# The categories and gaps are prepared once for all shops, so that one native pass fits every shop.
prepare = make_column_transformer(
    (OneHotEncoder(handle_unknown="ignore", sparse_output=False), ["weather"]),
    (SimpleImputer(strategy="median"), ["price"]),
    remainder="passthrough",
    verbose_feature_names_out=False,
).set_output(transform="pandas")
each_shop = make_pipeline(mlfast.FeatureScaler(), mlfast.KernelRidge(alpha=0.1))
model = make_pipeline(prepare, mlfast.GroupedModel(each_shop, by="shop", fallback="all"))
model.fit(sales[train], sold[train])
shops = model[-1]
print(f"{len(shops.keys_)} shops, R² {model.score(sales[test], sold[test]):.3f} on later days")

# mlfast.save stores our own estimators. skops also stores those of scikit-learn, without pickle.
mlfast.save(shops, folder / "shops.mlfast")
skops.io.dump(model, folder / "job.skops")
types = skops.io.get_untrusted_types(file=folder / "job.skops")
known = [name for name in types if name.startswith(("mlfast.", "sklearn.", "numpy."))]
reloaded = skops.io.load(folder / "job.skops", trusted=known)
assert (reloaded.predict(sales[test]) == model.predict(sales[test])).all()

# A service gets one small graph for each shop, from the raw columns to the prediction.
for_service = make_column_transformer(*[step[1:] for step in prepare.transformers])
for_service.fit(sales[train])
for key in shops.keys_:
    graph = mlfast.onnx.to_onnx(make_pipeline(for_service, shops[key]), sales[:1])
    onnx.save(graph, folder / f"{key}.onnx")

session = onnxruntime.InferenceSession(folder / "shop-07.onnx")
request = pd.DataFrame({"shop": "shop-07", "weather": ["sun", "snow"], "price": [2.5, np.nan]})
(served,) = session.run(None, {name: request[[name]].to_numpy() for name in ("weather", "price")})
assert np.allclose(served, model.predict(request))
print(f"shop-07, served by onnxruntime: {served.round(1)}")
