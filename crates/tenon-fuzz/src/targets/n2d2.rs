//! N2D2's INI files, their templates, and its files of weights.

use std::path::Path;

use tenon::Event;
use tenon_n2d2::{Console, convert};
use tenon_tensor::{Result, ensure};

use super::{halves, write};
use crate::{Target, mutate};

/// An input is an INI file, a form feed, and the template `block`.
pub(super) const INI: Target = Target {
    name: "ini",
    seeds: || [LAYERS, BRANCHES, TEMPLATE].map(|text| format!("{PICTURES}{text}").into()).into(),
    mutate: mutate::text,
    run: ini,
};

pub(super) const WEIGHTS: Target = Target {
    name: "syntxt",
    seeds: || vec![b"1.5e-1 -2 3 \n4 .5 6E2 \n".into()],
    mutate: mutate::text,
    run: weights,
};

const PICTURES: &str =
    "DefaultModel=Frame\n$WIDE=$(int(9 * 0.5)) ; four\n[sp]\nSizeX=8\nSizeY=6\nNbChannels=2\n";

const LAYERS: &str = "[conv]\nInput=sp\nType=Conv\nKernelDims=3 3\nStride=1\nPadding=1\nDilation=1
NbOutputs=${WIDE}\nActivationFunction=Rectifier\nActivationFunction.LeakSlope=0.1\nWeightsFiller=HeFiller
WeightsFiller.VarianceNorm=Average\nMapping.NbGroups=2\nConfigSection=common
[norm]\nInput=conv\nType=BatchNorm\nEpsilon=0.001\nMovingAverageMomentum=0.1
[pool]\nInput=norm\nType=Pool\nPoolSize=2\nStrideX=2\nPaddingY=1\nPooling=Max\nMapping.Size=1
[drop]\nInput=pool\nType=Dropout\nDropout=0.5
[fc]\nInput=drop\nType=Fc\nNbOutputs=$([pool]_NbOutputs / 2 + 1 if 2 > 1 else max(0, 2 ** 3))
[soft]\nInput=fc\nType=Softmax\nWithLoss=1\n[soft.Target]\nTopN=2\nTargetValue=1
[common]\nNoBias=1\nSolvers.LearningRate=0.01\nSolvers.LearningRatePolicy=StepDecay
Solvers.LearningRateStepSize=10\nSolvers.IterationSize=1\n";

const BRANCHES: &str = "[pad]\nInput=sp\nType=Padding\nTopPad=1\nBottomPad=0\nLeftPad=2\nRightPad=1
[a]\nInput=pad\nType=Conv\nKernelWidth=1\nKernelHeight=2\nNbOutputs=2\nMapping(pad)=1 0 \\\n 1 1
[b]\nInput=a\nType=LRN\nN=3\nAlpha=0.1
[c]\nInput=a,b\nType=Conv\nKernelSize=1\nNbOutputs=2\nMapping.SizeX=1\nMapping.SizeY=2\nMapping.StrideX=1
Mapping.OffsetY=0\nMapping.NbIterations=2\nActivationFunction=Saturation
[sum]\nInput=a,b,c\nType=ElemWise\nOperation=EuclideanSum\nWeights=1 2 3\nShifts=0 1 0
[mean]\nInput=sum\nType=Pool\nPoolDims=[sum]_OutputsWidth [sum]_OutputsHeight\nPooling=Average
Mapping.ChannelsPerGroup=1
[turn]\nInput=mean\nType=Transpose\nPerm=1 2 0 3\n[fc]\nInput=turn,mean\nType=Fc\nNbOutputs=2\n[fc.Target]\n";

const TEMPLATE: &str = "[wide]\nType=\"Conv\" # a comment\nKernelSize=3\n[narrow] wide\nKernelSize=1
[a@block]\nINPUT=sp\nCOUNT=2\nWIDTH=${WIDE}\n[fc]\nInput=a.1\nType=Fc\nNbOutputs=3\n[fc.Target]
\x0c{% set LAST %}{{INPUT}}{% endset %}\n{% for I in range(0, COUNT) %}\n[{{SECTION_NAME}}.{{I}}] wide narrow
Input={{LAST}}\nNbOutputs=$({{WIDTH}} * 2 ** {{I}})\n{% if STRIDE exists %}{% include block %}{% else %}
{% block B %}Padding=1{% endblock %}{% endif %}\n{% if I == 0 %}Stride=2{% endif %}
{% set LAST %}{{SECTION_NAME}}.{{I}}{% endset %}\n{% endfor %}\n";

struct Silent;

impl Console for Silent {
    fn print(&mut self, _: &str) -> Result<()> {
        Ok(())
    }

    fn remark(&mut self, _: &str) {}

    fn show(&mut self, _: Event<'_>) -> Result<()> {
        Ok(())
    }
}

/// An INI file may name other files, and models to download. A fuzzer's must stay in its folder, so a slash
/// may only divide, and a backslash only join lines.
fn stays_here(input: &[u8]) -> bool {
    (0..input.len()).all(|at| match input[at..] {
        [b'/', b' ', b'0'..=b'9', ..] | [b'\\', b'\n', b' ', b'0'..=b'9', ..] => true,
        [b'/' | b'\\' | b':', ..] => false,
        _ => true,
    })
}

fn ini(input: &[u8], folder: &Path) -> Result<()> {
    ensure!(stays_here(input), Input, "it may name a file outside its folder");
    let (ini, template) = halves(input, 0x0c);
    write(folder, "block", template);
    convert(&write(folder, "net.ini", ini), Some(Path::new("nul")), &mut Silent).map(drop)
}

fn weights(input: &[u8], folder: &Path) -> Result<()> {
    let ini = b"[sp]\nSizeX=3\nSizeY=1\n[fc]\nInput=sp\nType=Fc\nNbOutputs=2\nNoBias=1\n[fc.Target]\n";
    write(folder, "fc_weights.syntxt", input);
    convert(&write(folder, "net.ini", ini), Some(folder), &mut Silent).map(drop)
}
