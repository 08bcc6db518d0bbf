//go:build go1.25 && race

package ownership

func init() { racing = true }
