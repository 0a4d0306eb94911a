"""How a request names one version of a selector."""

from typing import Annotated

from pydantic import Field

KNN = "knn"
"""Stands for nearest neighbours on the default version's pool."""
Version = Annotated[str, Field(pattern=rf"^([0-9a-f]{{16}}|{KNN})$")]
