package main

func Example() {
	main()
	// Output:
	// user:42 lives on db3
	// node  before  after  in    out
	// db1   5461    4096   0     1365
	// db2   5462    4096   0     1366
	// db3   5461    4096   0     1365
	// db4   0       4096   4096  0
	// 4096 of 16384 slots move (25.00%)
}
