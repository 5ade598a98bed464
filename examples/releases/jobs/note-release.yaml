type: command
run: [echo, "Released: {{ $parent.json.name }}"]
schedule:
  - {type: afterParent, parent: on-release, on: succeeded}
