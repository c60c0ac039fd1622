package broken

import "testing"

func TestLost(t *testing.T) { noSuchKernel() }
