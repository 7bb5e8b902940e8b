from cinnpy.cli import main

main()
