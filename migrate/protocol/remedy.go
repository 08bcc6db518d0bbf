package protocol

import (
	"errors"
	"fmt"
	"strings"
)

// A Remedy is the call or setting that mends a [Problem] or an error. Go and the
// shell have different names for it, so a message leaves the naming to a [Wording].
// The values are stable, and more may be added.
type Remedy string

// Remedies that are calls.
const (
	RemedySetup         Remedy = "setup"
	RemedyInit          Remedy = "init"
	RemedyAdopt         Remedy = "adopt"
	RemedyClaim         Remedy = "claim"
	RemedyUpgrade       Remedy = "upgrade"
	RemedyInterleaveIDs Remedy = "interleave-ids"
	RemedyCopyReference Remedy = "copy-reference"
	RemedyCheck         Remedy = "check"
	RemedyRecover       Remedy = "recover"
	RemedyStop          Remedy = "stop"
	RemedyResume        Remedy = "resume"
	RemedyReaddress     Remedy = "readdress"
	RemedyWriteOff      Remedy = "write-off"
	RemedyRebuild       Remedy = "rebuild"
	RemedyMigrate       Remedy = "migrate"
	RemedyDeduplicate   Remedy = "deduplicate" // by hand: rows on two nodes may have one unique value
)

// Remedies that are settings.
const (
	RemedySkipDurability Remedy = "skip-durability-check"
	RemedyStandbys       Remedy = "standbys"
	RemedySkipACL        Remedy = "skip-acl-check"
	RemedyDistinct       Remedy = "distinct"
	RemedyUnconfined     Remedy = "unconfined"
	RemedyOrdered        Remedy = "ordered"
	RemedyTableSchema    Remedy = "table-schema"
	RemedyCallTimeout    Remedy = "call-timeout"
	RemedyFreezeTimeout  Remedy = "freeze-timeout"
	RemedyMaxLag         Remedy = "max-lag"
)

// A Wording says how one kind of caller applies each remedy. It may leave some out.
type Wording map[Remedy]string

var inGo = Wording{
	RemedySetup:          "call Setup",
	RemedyInit:           "call Mover.Init",
	RemedyAdopt:          "call Store.Adopt",
	RemedyClaim:          "call ClaimUnique",
	RemedyUpgrade:        "run shardctl upgrade, or call Mover.Upgrade with stores from an Opener or with Config.Lazy",
	RemedyInterleaveIDs:  "call InterleaveIDs",
	RemedyCopyReference:  "call CopyReference",
	RemedyCheck:          "call Mover.Check",
	RemedyRecover:        "call Mover.Recover",
	RemedyStop:           "call Mover.Stop",
	RemedyResume:         "call Mover.Resume",
	RemedyReaddress:      "give Document.Readdress to topology.Update",
	RemedyWriteOff:       "call Mover.WriteOff",
	RemedyRebuild:        "call Mover.Rebuild",
	RemedyMigrate:        "call Migrate or Each again, or ForgetMigration",
	RemedySkipDurability: "set Config.SkipDurabilityCheck",
	RemedyStandbys:       "set Config.StandbyDSNs",
	RemedySkipACL:        "set Config.SkipACLCheck",
	RemedyDistinct:       "list it in Table.Unique or Table.Distinct",
	RemedyUnconfined:     "set Table.Unconfined",
	RemedyOrdered:        "set Table.Ordered",
	RemedyTableSchema:    "set Table.Schema",
	RemedyCallTimeout:    "raise Config.CallTimeout",
	RemedyFreezeTimeout:  "raise Config.FreezeTimeout",
	RemedyMaxLag:         "raise Config.MaxLag or Config.FreezeTimeout",
}

// Advise returns text, followed by how to apply the remedy.
func (w Wording) Advise(text string, r Remedy) string {
	if w[r] == "" {
		return text
	}
	return text + " (" + w[r] + ")"
}

// Explain returns err's message, with each remedy in it in this wording.
func (w Wording) Explain(err error) string {
	var causes []error
	switch err := err.(type) { //nolint:errorlint // it walks the tree itself
	case *remedyError:
		return w.Advise(w.Explain(err.cause), err.remedy)
	case interface{ Unwrap() error }:
		causes = []error{err.Unwrap()}
	case interface{ Unwrap() []error }:
		causes = err.Unwrap()
	}
	text := err.Error()
	for _, cause := range causes {
		if RemedyOf(cause) != "" { // a wrapper's message quotes those of its causes
			text = strings.Replace(text, cause.Error(), w.Explain(cause), 1)
		}
	}
	return text
}

// Errorf is [fmt.Errorf] for a failure that r mends. The message ends with Go's name for r.
func (r Remedy) Errorf(format string, args ...any) error {
	if r == "" {
		return fmt.Errorf(format, args...)
	}
	return &remedyError{fmt.Errorf(format, args...), r}
}

// RemedyOf returns the first remedy in err's tree, or "".
func RemedyOf(err error) Remedy {
	if found := (*remedyError)(nil); errors.As(err, &found) {
		return found.remedy
	}
	return ""
}

type remedyError struct {
	cause  error
	remedy Remedy
}

func (e *remedyError) Error() string { return inGo.Advise(e.cause.Error(), e.remedy) }

func (e *remedyError) Unwrap() error { return e.cause }
