# A hosted runner has sudo and no daemon, so the run starts its own agent.
# Set the repository variable GITWITNESS_SOURCE to gitwitness's git URL.
name: tests
on: [push, pull_request]
jobs:
  test:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: sudo apt-get update && sudo apt-get install -y --no-install-recommends python3-bpfcc
      - run: pip install "git+$SOURCE" pytest
        env:
          SOURCE: ${{ vars.GITWITNESS_SOURCE }}
      - run: gitwitness run --github --require-tests --html "$RUNNER_TEMP/gitwitness.html" -- pytest
      - uses: actions/upload-artifact@v4
        if: failure()
        with:
          name: gitwitness
          path: ${{ runner.temp }}/gitwitness.html
