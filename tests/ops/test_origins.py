"""A build step as it may be shown."""

import pytest

from patchbay._ops.origins import public_steps


@pytest.mark.parametrize(
    ("steps", "shown"),
    [
        (["|2 a=/hush b=x /bin/sh -c hush2 /bin/sh -c sh fix.sh /hush"], "RUN sh fix.sh ${a}"),
        (["RUN |1 a=hush bash -o pipefail -c sh fix.sh # buildkit"], "RUN sh fix.sh"),
        (["RUN |1 a=two hush python3 fix.py # buildkit"], "RUN *** (step 1 of its history)"),
        (["ARG dir=hush", "COPY hush/a.py /site/vllm/ # buildkit"], "COPY ${dir}/a.py /site/vllm/"),
        (["/bin/sh -c #(nop)  ENV d=hush", "ENV d=", "/bin/sh -c fix hush"], "RUN fix ${d}"),
        (["/bin/sh -c x=/hush y=a'hush b' fix /given"], "RUN x=*** y=*** fix ${GIVEN}"),
        (["/bin/sh -c sed -i 's/n = 1/n = 2/' /usr/bin/a.py"], "RUN sed -i 's/n = 1/n = 2/' /usr/bin/a.py"),
    ],
)
def test_no_value_of_an_argument_or_a_variable_is_shown(steps, shown):
    variables = {"GIVEN": "/given", "ON": "1", "PATH": "/usr/bin"}
    assert public_steps(steps, variables.items())(steps[-1]) == shown
