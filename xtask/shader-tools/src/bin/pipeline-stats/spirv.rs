//! What a pipeline's layout needs to know of a SPIR-V module.

const HEADER_WORDS: usize = 5;
const OP_DECORATE: u32 = 71;
const BINDING: u32 = 33;

/// The highest binding that the module declares, or 0 if it has none.
pub fn last_binding(words: &[u32]) -> u32 {
    let mut rest = words.get(HEADER_WORDS..).unwrap_or_default();
    let mut last = 0;
    // An instruction's first word holds its length above its opcode.
    while let Some(instruction) = rest.first().and_then(|first| rest.split_off(..(*first as usize >> 16).max(1))) {
        if let &[first, _variable, BINDING, binding] = instruction
            && first & 0xffff == OP_DECORATE
        {
            last = last.max(binding);
        }
    }
    last
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_binding_decorations_count() {
        const ARRAY_STRIDE: u32 = 6;
        const OP_CONSTANT: u32 = 43;
        let header = [0x0723_0203, 0x0001_0600, 0, 40, 0];
        let instructions = [
            [4 << 16 | OP_DECORATE, 7, BINDING, 3],
            [4 << 16 | OP_DECORATE, 8, ARRAY_STRIDE, 16],
            [4 << 16 | OP_DECORATE, 9, BINDING, 1],
            [4 << 16 | OP_CONSTANT, 2, BINDING, 99],
        ];
        assert_eq!(last_binding(&[&header, instructions.as_flattened()].concat()), 3);
        assert_eq!(last_binding(&header), 0);
    }
}
