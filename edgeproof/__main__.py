from edgeproof.cli.main import main

main()
