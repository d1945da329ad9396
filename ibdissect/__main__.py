from ibdissect.cli.main import main

main()
