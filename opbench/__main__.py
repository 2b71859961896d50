from opbench._cli import main

main()
