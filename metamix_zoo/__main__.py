from metamix_zoo.cli.main import main

main()
