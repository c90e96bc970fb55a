package proto

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestCheckEnvTakesExactlyTheVariablesThatLinuxDoes(t *testing.T) {
	for _, length := range []int{128<<10 - 3, 128<<10 - 2, 200_000} {
		value := strings.Repeat("x", length)
		command := exec.Command("true")
		command.Env = []string{"A=" + value}
		require.Equal(t, command.Run() == nil, CheckEnv(map[string]string{"A": value}) == nil, "%d bytes", length)
	}
}

func TestCheckEnvBoundsAllVariablesTogether(t *testing.T) {
	for count, length := range map[int]int{11: 100_000, 5000: 1} {
		env := map[string]string{}
		for i := range count {
			env[fmt.Sprint("V", i)] = strings.Repeat("x", length)
		}
		require.Equal(t, TooLarge, CodeOf(CheckEnv(env)), "%d variables", count)
	}
}
