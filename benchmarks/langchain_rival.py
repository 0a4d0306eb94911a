"""LangChain's similarity selector as its documentation sets it up, and behind FastAPI."""

import argparse
from pathlib import Path

import uvicorn
from fastapi import FastAPI
from langchain_community.vectorstores import FAISS
from langchain_core.example_selectors import SemanticSimilarityExampleSelector
from langchain_huggingface import HuggingFaceEmbeddings
from pydantic import BaseModel

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
ROUTES = ("/select", "/select-async")


def embeddings(device: str) -> HuggingFaceEmbeddings:
    return HuggingFaceEmbeddings(model_name=MODEL, model_kwargs={"device": device})


def build(examples: list[dict[str, str]], folder: Path, device: str) -> None:
    selector = SemanticSimilarityExampleSelector.from_examples(
        examples, embeddings(device), FAISS, k=4, input_keys=["input"]
    )
    selector.vectorstore.save_local(folder)


def load(folder: Path, device: str) -> SemanticSimilarityExampleSelector:
    """From the index that `build` saved, so that start-up embeds no example."""
    store = FAISS.load_local(folder, embeddings(device), allow_dangerous_deserialization=True)
    return SemanticSimilarityExampleSelector(vectorstore=store, k=4, input_keys=["input"])


class Query(BaseModel):
    query: str


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--port", type=int)
    arguments = parser.parse_args()
    selector, app = load(arguments.folder, arguments.device), FastAPI()

    @app.post(ROUTES[0])
    def in_threads(body: Query) -> list[dict[str, str]]:
        return selector.select_examples({"input": body.query})

    @app.post(ROUTES[1])
    async def one_at_a_time(body: Query) -> list[dict[str, str]]:
        return selector.select_examples({"input": body.query})

    uvicorn.run(app, port=arguments.port)


if __name__ == "__main__":
    main()
