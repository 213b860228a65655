# Publishes the site on the branch gh-pages, from which Colab also opens the notebooks.
name: site
on:
  push:
    branches: [main]
  workflow_dispatch:
permissions:
  contents: write
concurrency: site
jobs:
  publish:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: git config user.name "$GITHUB_ACTOR"
      - run: git config user.email "$GITHUB_ACTOR@users.noreply.github.com"
      - run: make publish-site REPOSITORY="$GITHUB_SERVER_URL/$GITHUB_REPOSITORY"
