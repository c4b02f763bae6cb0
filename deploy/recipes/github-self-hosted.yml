# The host has the package, and so the daemon. It watches every job already; `run` also fails this one.
name: tests
on: [push, pull_request]
jobs:
  test:
    runs-on: [self-hosted, linux]
    steps:
      - uses: actions/checkout@v4
      - run: gitwitness run --github -- pytest

  in-a-container:
    runs-on: [self-hosted, linux]
    container:
      image: python:3.12
      # The directory, not the socket, so that it still works after the daemon restarts.
      volumes: ["/run/gitwitness:/run/gitwitness"]
    steps:
      - uses: actions/checkout@v4
      - run: pip install "git+$SOURCE" pytest
        env:
          SOURCE: ${{ vars.GITWITNESS_SOURCE }}
      - run: gitwitness run --github -- pytest
