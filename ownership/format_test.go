package ownership

import (
	"encoding/json"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
)

const fixtureMember = memberPrefix + "AAAAAAAAAAAAAAAA"

// fixture loads format 1, with old replaced by edited in one record. Never regenerate it.
func fixture(t *testing.T, record, old, edited string) *Memory {
	store := NewMemory()
	for _, name := range []string{tableName, fixtureMember, memberPrefix + "BBBBBBBBBBBBBBBB"} {
		data, err := os.ReadFile("testdata/format1/" + name + ".json")
		require.NoError(t, err)
		if name == record {
			require.Contains(t, string(data), old)
			data = []byte(strings.Replace(string(data), old, edited, 1))
		}
		_, err = store.Swap(t.Context(), name, 0, data)
		require.NoError(t, err)
	}
	return store
}

func TestFormat1IsRead(t *testing.T) {
	status, err := ReadStatus(t.Context(), fixture(t, tableName, `"slots"`, `"later":true,"slots"`))
	require.NoError(t, err)
	assert.Equal(t, Status{Slots: 8, Unowned: 1, Moving: 4, Members: []MemberStatus{
		{Node: sharding.Node{ID: "a", Addr: "10.0.0.1:80", Zone: "east", Weight: 2}, Release: "v1", State: Draining, TTL: 10 * time.Second, Slots: 4, Load: 6.5},
		{Node: sharding.Node{ID: "b"}, Release: "v2", State: Active, TTL: 2 * time.Second, Slots: 3, Arriving: 4, Failing: 1},
	}}, status)
	assert.Equal(t, 0xef46db3751d8e999%1000, Slot("", 1000), "XXH64's own vector")
}

func TestFormat1IsWritten(t *testing.T) {
	records, err := fixture(t, fixtureMember, `"ttl"`, `"busy":"1-3,5","delayed":"2","ttl"`).List(t.Context(), "")
	require.NoError(t, err)
	for _, record := range records {
		var data []byte
		if record.Name == tableName {
			decoded, err := decodeTable(record)
			require.NoError(t, err)
			data, _ = decoded.encode()
		} else {
			decoded, err := decodeReport(record)
			require.NoError(t, err)
			data, _ = json.Marshal(decoded)
		}
		assert.JSONEq(t, string(record.Data), string(data))
	}
}

func TestADamagedRecordIsNamed(t *testing.T) {
	for _, damage := range []struct{ record, old, edited, want string }{
		{tableName, `"format":1,"slots":8`, `"format":2,"slots":[]`, "it has format 2"},
		{tableName, `{`, `[`, "invalid character"},
		{tableName, `"slots":8`, `"slots":2000000000`, "outside 1 to 16384"},
		{tableName, `"4,6"`, `"4,8"`, "within 0-7"},
		{tableName, `"4,6"`, `"3-4"`, "slot 3 is granted twice"},
		{tableName, `"epoch":1767225600900`, `"epoch":5`, "outside 1 to the epoch"},
		{tableName, `"0-3,5"`, `"7"`, "slot 7 has a next owner"},
		{fixtureMember, `"ttl":10000000000`, `"ttl":10`, "a TTL of 10ns"},
		{fixtureMember, `:"0"`, `:"0-16383,0-16383"`, "more than 16384 grants"},
		{fixtureMember, `"ttl"`, `"busy":"0-9,9","ttl"`, "slot 9 is listed twice"},
	} {
		_, err := ReadStatus(t.Context(), fixture(t, damage.record, damage.old, damage.edited))
		assert.ErrorIs(t, err, ErrInvalid)
		assert.ErrorContains(t, err, damage.record)
		assert.ErrorContains(t, err, damage.want)
	}
}
