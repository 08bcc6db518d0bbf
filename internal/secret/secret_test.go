package secret_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sharding/sharding/internal/secret"
)

func TestEachWayOfWritingAPassword(t *testing.T) {
	for text, want := range map[string]string{
		"postgres://app:p@ss@db1/shop":         "postgres://app:xxxxx@db1/shop",
		"postgres://app@corp:p/w@db1":          "postgres://app@corp:xxxxx@db1",
		"redis://:pw@cache:6379":               "redis://:xxxxx@cache:6379",
		"app:pw@db1/catalog":                   "app:xxxxx@db1/catalog",
		"app:pw@db1:5432":                      "app:xxxxx@db1:5432",
		"app:pw@[::1]:5432":                    "app:xxxxx@[::1]:5432",
		"app:pw@tcp(db1)/shop":                 "app:xxxxx@tcp(db1)/shop",
		"app:pw@/shop":                         "app:xxxxx@/shop",
		"db1/shop?password=pw&sslmode=disable": "db1/shop?password=xxxxx&sslmode=disable",
		"db1/shop?sslpassword=pw":              "db1/shop?sslpassword=xxxxx",
		`host=db1 password = 'p\' w' user=app`: "host=db1 password = xxxxx user=app",
		`Server=db1;PWD="p w"`:                 "Server=db1;PWD=xxxxx",
	} {
		assert.Equal(t, "parsing "+want+" failed", secret.Redact("parsing "+text+" failed"))
		assert.Equal(t, want, secret.RedactAddress(text))
		assert.True(t, secret.In(text), text)
	}
	assert.Equal(t, "app:xxxxx@db1", secret.RedactAddress("app:p w@db1"))
}

func TestWhatIsNoPasswordStays(t *testing.T) {
	for _, addr := range []string{"", "db1:5432/shop", "app@db1:5432/shop", "postgres://app@db1:5432/shop", "[::1]:6379", "db1/shop?passfile=x"} {
		assert.False(t, secret.In(addr), addr)
		assert.Equal(t, addr, secret.Redact(addr))
	}
	const message = `key "user:ann@example.com" is frozen@7`
	assert.Equal(t, message, secret.Redact(message))
}
