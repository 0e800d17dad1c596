import pandera.pandas as pa
from pandera.typing import Series


class Stock(pa.DataFrameModel):
    store: Series[str] = pa.Field(isin=["north", "south"])
    quantity: Series[int] = pa.Field(le=38, description="A shelf holds no more.")
