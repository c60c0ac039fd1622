package add

import (
	"os"
	"testing"
)

func TestWorks(t *testing.T) { t.Log("\x1b[32mok\x1b[0m") }

func TestKnown(t *testing.T) { t.Error("\x1b[31m1 != 2\x00") }

func TestLater(t *testing.T) { t.Skip("needs two GPUs") }

func TestRetried(t *testing.T) {
	if os.Mkdir("tried", 0o700) == nil {
		t.Error("not yet")
	}
}
