type: command
run: df -h .
schedule:
  - {type: afterParent, parent: on-disk, on: succeeded}
