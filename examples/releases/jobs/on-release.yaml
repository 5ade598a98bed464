type: http-watch
url: https://api.github.com/repos/astral-sh/ruff/releases?per_page=100
newestFirst: true
pollSeconds: 900
