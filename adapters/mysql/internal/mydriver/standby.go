package mydriver

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/internal/sqlschema"
)

// A position is the primary's own ID, a space, and its GTIDs. A standby that is further on counts
// only if this primary wrote what it has beyond them. After a failover, a standby of the old
// primary may be ahead by transactions that the new one never had.

// Position needs GTIDs. Without them every read goes to the primary.
func (s *session) Position(ctx context.Context) (string, error) {
	query := "SELECT concat(@@server_uuid, ' ', if(@@gtid_mode = 'ON', @@global.gtid_executed, ''))"
	if s.guard.Node.MariaDB {
		query = "SELECT concat(@@server_id, ' ', @@gtid_binlog_pos)"
	}
	position, err := s.Text(ctx, query)
	if err == nil && strings.HasSuffix(position, " ") {
		err = fmt.Errorf("%w: the server logs no GTIDs, so a standby's staleness is unknown", sqlschema.ErrSettings)
	}
	return position, err
}

func (s *session) Reached(ctx context.Context, position string) (bool, error) {
	primary, wanted, _ := strings.Cut(position, " ")
	if s.guard.Node.MariaDB {
		applied, err := s.Text(ctx, "SELECT @@gtid_slave_pos")
		return err == nil && follows(applied, wanted, primary), err
	}
	reached, err := s.Text(ctx, fmt.Sprintf("SELECT concat(gtid_subset(_ascii %s, @@global.gtid_executed) AND gtid_subset(@@global.gtid_executed, _ascii %s))",
		mydb.HexLiteral(wanted), mydb.HexLiteral(wanted+","+primary+":1-9223372036854775806")))
	return reached == "1", err
}

// follows compares lists of MariaDB's GTIDs, each of which is a domain, a server and a number.
func follows(applied, wanted, primary string) bool {
	for gtid := range strings.SplitSeq(wanted, ",") {
		want := strings.Split(gtid, "-")
		met := slices.ContainsFunc(strings.Split(applied, ","), func(other string) bool {
			has := strings.Split(other, "-")
			if len(has) != 3 || len(want) != 3 || has[0] != want[0] {
				return false
			}
			number, _ := strconv.ParseUint(has[2], 10, 64)
			least, _ := strconv.ParseUint(want[2], 10, 64)
			return other == gtid || number > least && has[1] == primary
		})
		if !met {
			return false
		}
	}
	return true
}
