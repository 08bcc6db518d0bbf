package main

import (
	"cmp"
	"context"
	"encoding/csv"
	"math/rand/v2"
	"os"
	"strconv"
)

// generate writes opts.rows updates to opts.input, about ten for each account.
func generate(ctx context.Context, opts options) error {
	file, err := os.Create(opts.input)
	if err != nil {
		return err
	}
	w := csv.NewWriter(file)
	w.Comma = opts.delimiter
	random := rand.New(rand.NewPCG(1, 2))
	err = w.Write([]string{opts.key, "new balance"})
	for i := 0; i < opts.rows && err == nil; i++ {
		account := "account-" + strconv.Itoa(random.IntN(opts.rows/10+1))
		err = cmp.Or(ctx.Err(), w.Write([]string{account, strconv.Itoa(random.IntN(100_000))}))
	}
	w.Flush()
	return cmp.Or(err, w.Error(), file.Close())
}
