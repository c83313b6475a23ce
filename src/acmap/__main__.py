from acmap.cli.main import main

main()
