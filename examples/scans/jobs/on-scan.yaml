type: folder-watch
path: scans
pattern: "*.pdf"
