from conductor_mcp.cli import main

main()
