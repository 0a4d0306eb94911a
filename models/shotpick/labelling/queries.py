"""Reads unlabelled queries from a file, and chooses among them."""

import logging
import os
import random
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import ValidationError

from shotpick.conversations.sources import normalised
from shotpick.conversations.turns import Message, last_user_turn, text_of
from shotpick.errors import DataError, first_problem
from shotpick.labelling.choosing import MOST_QUERIES, covering
from shotpick.pool.segment import QUERY
from shotpick.privacy.harmless import Harmless
from shotpick.privacy.masking import Mask, said_in
from shotpick.progress import SILENT, Progress
from shotpick.prompts.checks import misfit
from shotpick.prompts.embedding import embedded_example
from shotpick.reading import Columns, RowFile, cells
from shotpick.reading.columns import named
from shotpick.reading.logs import find_log
from shotpick.schema.examples import Example
from shotpick.selector import Selector

logger = logging.getLogger("shotpick")
_AT_ONCE = 256


def read_queries(path: str | os.PathLike[str], columns: Columns) -> Iterator[Example]:
    """Read each row as an example without an output. Of a log, that is its last user turn."""
    rows = RowFile(path, columns, whole_logs=True)
    for record in rows:
        try:
            if record.problem:
                raise DataError(record.problem)
            row, context = dict(record.content), None
            if not columns.inputs and (log := find_log(row)):
                turns = _readable(log.messages, f"{path}, {rows.unit} {record.number}")
                asked = last_user_turn(turns)
                query = "" if asked is None else text_of(turns[asked])
                if query and not columns.keep_values:
                    query = Mask(said_in(turns), Harmless(columns.keep)).text(query)
            else:
                column = named(row, "context") if columns.has_contexts else None
                context = row.pop(column) or None if column else None
                query = replace(columns, context="").input_of(row)
            if not cells.is_empty(query):
                yield Example(input=query, output=None, context=context)
        except (DataError, ValidationError) as error:
            why = " ".join(first_problem(error)) if isinstance(error, ValidationError) else error
            raise DataError(f"{path}, {rows.unit} {record.number}: {why}") from None


def _readable(messages: list[Any], place: str) -> list[Message]:
    try:
        return normalised(messages, strict=False)
    except DataError as error:
        logger.warning("%s: left out, since it %s", place, error)
        return []


def worth_labelling(
    selector: Selector,
    queries: Iterable[Example],
    count: int,
    progress: Progress = SILENT,
) -> list[Example]:
    """Choose the queries that would add most to the selector's pool, the most useful first."""
    pool, template = selector.pool, selector.model.template
    known = {*pool.facts[QUERY, pool.alive].tolist()}
    fresh = [*{q.question_hash: q for q in queries if q.question_hash not in known}.values()]
    if len(fresh) > MOST_QUERIES:
        fresh = random.Random(0).sample(fresh, MOST_QUERIES)
    if not fresh:
        raise DataError("there is no query to label: none was found that the examples lack")
    template = template.fitted(fresh[0]) if template.fields is None else template
    for query in fresh:
        if problem := misfit(template, query.input, query.image):
            raise DataError(f"the {problem[0]} of a query {problem[1]}")
    embedded = []
    with progress.stage("embedding the queries", len(fresh)) as advance:
        for start in range(0, len(fresh), _AT_ONCE):
            texts = [embedded_example(template, one) for one in fresh[start : start + _AT_ONCE]]
            embedded.append(selector.model.encoder.encode(texts))
            advance(len(texts))
    vectors = np.concatenate(embedded)
    labelled = pool.vectors(np.flatnonzero(pool.alive))
    return [fresh[row] for row in covering(vectors, labelled, count)]
