# The tools are those that `make install` pinned, so a commit is checked as CI checks it.
exclude: ^tests/released/v1/
repos:
  - repo: local
    hooks:
      - {id: ruff, name: ruff, entry: .venv/bin/ruff check --fix, language: system, types: [python]}
      - {id: format, name: format, entry: .venv/bin/ruff format, language: system, types: [python]}
      - {id: mypy, name: mypy, entry: .venv/bin/mypy, language: system, types: [python], pass_filenames: false}
